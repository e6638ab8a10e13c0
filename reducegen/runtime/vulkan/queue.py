"""The calls to the driver: a logical device, its pipelines, and one dispatch with its buffers."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from reducegen.runtime.vulkan.adapters import PORTABILITY_SUBSET, RECONVERGENCE, Adapter, bindings, structure_chain
from reducegen.runtime.vulkan.requirements import FEATURES_TO_ENABLE
from reducegen.sim.scalars import Data

_ALIGNMENT = 256  # the most that a device may ask of a buffer's offset
_LEAST_RANGE = 16  # a binding cannot be empty
_RECONVERGENCE_FEATURES = 1000434000  # a structure that the `vulkan` package lacks
_REQUIRE_FULL_SUBGROUPS = 0x2  # the `vulkan` package has None for this flag


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The driver's objects go when this does."""

    handle: Any
    layout: Any
    set_layout: Any


class Queue:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.vk = adapter, bindings()
        vk, features = self.vk, structure_chain("Features")
        for part in (features[0].features, *features[1:]):
            for name in set(FEATURES_TO_ENABLE).intersection(dir(part)):
                setattr(part, name, adapter.facts[name])
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=adapter.queue_family, pQueuePriorities=[1.0])
        extensions = [name for name in (RECONVERGENCE, PORTABILITY_SUBSET) if adapter.facts[name]] or None
        if adapter.facts[RECONVERGENCE]:  # this structure has the same layout
            stand_in = vk.VkPhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR
            features.insert(0, stand_in(_RECONVERGENCE_FEATURES, features[0], vk.VK_TRUE))
        wanted = vk.VkDeviceCreateInfo(pNext=features[0], pQueueCreateInfos=[queue], ppEnabledExtensionNames=extensions)
        self.device = vk.vkCreateDevice(adapter.handle, wanted, None)
        weakref.finalize(self, vk.vkDestroyDevice, self.device, None)
        self.handle = vk.vkGetDeviceQueue(self.device, adapter.queue_family, 0)
        self.lock = threading.Lock()  # a queue takes one thread at a time

    def pipeline(self, code: bytes, entry: str, buffers: int, threads: int, subgroup_size: int) -> Pipeline:
        vk, compute = self.vk, self.vk.VK_SHADER_STAGE_COMPUTE_BIT
        with ExitStack() as kept, ExitStack() as passing:
            shader = self._create(passing, "ShaderModule", codeSize=len(code), pCode=code)
            storage = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
            slots = [vk.VkDescriptorSetLayoutBinding(binding, storage, 1, compute) for binding in range(buffers)]
            set_layout = self._create(kept, "DescriptorSetLayout", pBindings=slots)
            layout = self._create(kept, "PipelineLayout", pSetLayouts=[set_layout])
            size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=subgroup_size)
            is_full = threads % subgroup_size == 0 and self.adapter.facts["computeFullSubgroups"]
            stage = vk.VkPipelineShaderStageCreateInfo(
                pNext=size if len(self.adapter.subgroup_sizes) > 1 else None,
                flags=_REQUIRE_FULL_SUBGROUPS if is_full else 0,
                stage=compute,
                module=shader,
                pName=entry,
            )
            wanted = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
            handle = vk.vkCreateComputePipelines(self.device, vk.VK_NULL_HANDLE, 1, [wanted], None)[0]
            kept.callback(vk.vkDestroyPipeline, self.device, handle, None)
            pipeline = Pipeline(handle, layout, set_layout)
            weakref.finalize(pipeline, kept.pop_all().close)
        return pipeline

    def dispatch(self, pipeline: Pipeline, grid: Sequence[int], buffers: Sequence[tuple[Data, bool]]) -> None:
        """Copies the arrays to the device, runs the grid, and copies the flagged ones back."""
        vk, (arrays, written) = self.vk, zip(*buffers, strict=True)
        ranges = [max(data.nbytes + -data.nbytes % 4, _LEAST_RANGE) for data in arrays]
        *offsets, total = accumulate((size + -size % _ALIGNMENT for size in ranges), initial=0)
        with ExitStack() as stack:
            on_device, _ = self._buffer(stack, total, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
            visible = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
            on_host, memory = self._buffer(stack, total, visible, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
            mapped = np.frombuffer(vk.vkMapMemory(self.device, memory, 0, total, 0), np.uint8)
            pairs = [
                (data.reshape(-1).view(np.uint8), mapped[offset : offset + data.nbytes])
                for data, offset in zip(arrays, offsets, strict=True)
            ]
            for own, staged in pairs:
                staged[:] = own
            views = [vk.VkDescriptorBufferInfo(on_device, *place) for place in zip(offsets, ranges, strict=True)]
            descriptors = self._descriptors(stack, pipeline, views)
            results = [
                vk.VkBufferCopy(offset, offset, size)
                for offset, size, is_written in zip(offsets, ranges, written, strict=True)
                if is_written
            ]
            commands, point = self._begin(stack), vk.VK_PIPELINE_BIND_POINT_COMPUTE
            vk.vkCmdCopyBuffer(commands, on_host, on_device, 1, [vk.VkBufferCopy(0, 0, total)])
            self._barrier(commands, "TRANSFER", "COMPUTE_SHADER")
            vk.vkCmdBindPipeline(commands, point, pipeline.handle)
            vk.vkCmdBindDescriptorSets(commands, point, pipeline.layout, 0, 1, [descriptors], 0, None)
            vk.vkCmdDispatch(commands, *grid)
            self._barrier(commands, "COMPUTE_SHADER", "TRANSFER")
            if results:
                vk.vkCmdCopyBuffer(commands, on_device, on_host, len(results), results)
            self._barrier(commands, "TRANSFER", "HOST")
            self._submit_and_wait(commands)
            for (own, staged), is_written in zip(pairs, written, strict=True):
                if is_written:
                    own[:] = staged

    def _create(self, stack: ExitStack, kind: str, **fields: object) -> Any:
        """An object that is destroyed when the stack closes."""
        vk = self.vk
        handle = getattr(vk, f"vkCreate{kind}")(self.device, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None)
        stack.callback(getattr(vk, f"vkDestroy{kind}"), self.device, handle, None)
        return handle

    def _buffer(self, stack: ExitStack, size: int, required: int, preferred: int = 0) -> tuple[Any, Any]:
        vk = self.vk
        if size > self.adapter.facts["maxBufferSize"]:  # a driver need not refuse it, nor more than its heap
            raise vk.VkErrorOutOfDeviceMemory
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        buffer = self._create(stack, "Buffer", size=size, usage=usage | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
        needs = vk.vkGetBufferMemoryRequirements(self.device, buffer)
        kinds = vk.vkGetPhysicalDeviceMemoryProperties(self.adapter.handle)
        flags = [kinds.memoryTypes[at].propertyFlags for at in range(kinds.memoryTypeCount)]
        # Vulkan promises a device-local type and a coherent host-visible one for every buffer.
        usable = [at for at, has in enumerate(flags) if needs.memoryTypeBits >> at & 1 and has & required == required]
        best = max(usable, key=lambda at: flags[at] & preferred)
        if needs.size > kinds.memoryHeaps[kinds.memoryTypes[best].heapIndex].size:
            raise vk.VkErrorOutOfDeviceMemory
        wanted = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=best)
        memory = vk.vkAllocateMemory(self.device, wanted, None)
        stack.callback(vk.vkFreeMemory, self.device, memory, None)
        vk.vkBindBufferMemory(self.device, buffer, memory, 0)
        return buffer, memory

    def _descriptors(self, stack: ExitStack, pipeline: Pipeline, views: Sequence[Any]) -> Any:
        vk, storage = self.vk, self.vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
        pool = self._create(
            stack, "DescriptorPool", maxSets=1, pPoolSizes=[vk.VkDescriptorPoolSize(storage, len(views))]
        )
        wanted = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[pipeline.set_layout])
        descriptors = vk.vkAllocateDescriptorSets(self.device, wanted)[0]
        writes = [
            vk.VkWriteDescriptorSet(
                dstSet=descriptors, dstBinding=binding, descriptorCount=1, descriptorType=storage, pBufferInfo=[view]
            )
            for binding, view in enumerate(views)
        ]
        vk.vkUpdateDescriptorSets(self.device, len(writes), writes, 0, None)
        return descriptors

    def _begin(self, stack: ExitStack) -> Any:
        vk = self.vk
        pool = self._create(stack, "CommandPool", queueFamilyIndex=self.adapter.queue_family)
        wanted = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        commands = vk.vkAllocateCommandBuffers(self.device, wanted)[0]
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        return commands

    def _barrier(self, commands: Any, before: str, after: str) -> None:
        vk = self.vk
        writes, reads = vk.VK_ACCESS_MEMORY_WRITE_BIT, vk.VK_ACCESS_MEMORY_READ_BIT
        barrier = vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=reads | writes)
        stages = (getattr(vk, f"VK_PIPELINE_STAGE_{stage}_BIT") for stage in (before, after))
        vk.vkCmdPipelineBarrier(commands, *stages, 0, 1, [barrier], 0, None, 0, None)

    def _submit_and_wait(self, commands: Any) -> None:
        vk = self.vk
        vk.vkEndCommandBuffer(commands)
        with self.lock:
            try:
                vk.vkQueueSubmit(self.handle, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], vk.VK_NULL_HANDLE)
            finally:  # also on an interrupt, since the buffers are about to be freed
                vk.vkQueueWaitIdle(self.handle)
